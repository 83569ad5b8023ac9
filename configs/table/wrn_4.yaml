title: "WRN Table 4: depth and width, with ZCA"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: not stated
seeds: 1
rows:
  - name: WRN-40-1
    settings: {model: wrn40_1, data.preprocessing: zca}
    results:
      cifar10: {error: 6.85}
      cifar100: {error: 30.89}
  - name: WRN-40-2
    settings: {model: wrn40_2, data.preprocessing: zca}
    results:
      cifar10: {error: 5.33}
      cifar100: {error: 26.04}
  - name: WRN-40-4
    settings: {model: wrn40_4, data.preprocessing: zca}
    results:
      cifar10: {error: 4.97}
      cifar100: {error: 22.89}
  - name: WRN-40-8
    settings: {model: wrn40_8, data.preprocessing: zca}
    results:
      cifar10: {error: 4.66}
  - name: WRN-28-10
    settings: {model: wrn28_10, data.preprocessing: zca}
    results:
      cifar10: {error: 4.17}
      cifar100: {error: 20.50}
  - name: WRN-28-12
    settings: {model: wrn28_12, data.preprocessing: zca}
    results:
      cifar10: {error: 4.33}
      cifar100: {error: 20.43}
  - name: WRN-22-8
    settings: {model: wrn22_8, data.preprocessing: zca}
    results:
      cifar10: {error: 4.38}
      cifar100: {error: 21.22}
  - name: WRN-22-10
    settings: {model: wrn22_10, data.preprocessing: zca}
    results:
      cifar10: {error: 4.44}
      cifar100: {error: 20.75}
  - name: WRN-16-8
    settings: {model: wrn16_8, data.preprocessing: zca}
    results:
      cifar10: {error: 4.81}
      cifar100: {error: 22.07}
  - name: WRN-16-10
    settings: {model: wrn16_10, data.preprocessing: zca}
    results:
      cifar10: {error: 4.56}
      cifar100: {error: 21.59}
