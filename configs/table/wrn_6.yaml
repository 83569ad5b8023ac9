title: "WRN Table 6: dropout"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: median of 5
seeds: 5
rows:
  - name: WRN-16-4
    settings: {model: wrn16_4}
    results:
      cifar10: {error: 5.02}
      cifar100: {error: 24.03}
      svhn: {error: 1.85, statistic: not stated, seeds: 1}
  - name: WRN-16-4 dropout
    settings: {model: wrn16_4_dropout}
    results:
      cifar10: {error: 5.24}
      cifar100: {error: 23.91}
      svhn: {error: 1.64, statistic: not stated, seeds: 1}
  - name: WRN-28-10
    settings: {model: wrn28_10}
    results:
      cifar10: {error: 4.00}
      cifar100: {error: 19.25}
  - name: WRN-28-10 dropout
    settings: {model: wrn28_10_dropout}
    results:
      cifar10: {error: 3.89}
      cifar100: {error: 18.85}
  - name: WRN-52-1
    settings: {model: wrn52_1}
    results:
      cifar10: {error: 6.43}
      cifar100: {error: 29.89}
      svhn: {error: 2.08, statistic: not stated, seeds: 1}
  - name: WRN-52-1 dropout
    settings: {model: wrn52_1_dropout}
    results:
      cifar10: {error: 6.28}
      cifar100: {error: 29.78}
      svhn: {error: 1.70, statistic: not stated, seeds: 1}
