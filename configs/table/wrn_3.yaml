title: "WRN Table 3: convs per block"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: median of 5
seeds: 5
rows:
  - name: l=1
    settings: {model: wrn40_2_l1, data.preprocessing: zca}
    results:
      cifar10: {error: 6.69}
  - name: l=2
    settings: {model: wrn40_2, data.preprocessing: zca}
    results:
      cifar10: {error: 5.43}
  - name: l=3
    settings: {model: wrn40_2_l3, data.preprocessing: zca}
    results:
      cifar10: {error: 5.65}
  - name: l=4
    settings: {model: wrn40_2_l4, data.preprocessing: zca}
    results:
      cifar10: {error: 5.93}
