title: "WRN Table 2: block types"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: median of 5
seeds: 5
rows:
  - name: "B(1,3,1)"
    settings: {model: wrn40_2_b131, data.preprocessing: zca}
    results:
      cifar10: {error: 6.06, epoch_seconds: 85.8}
  - name: "B(3,1)"
    settings: {model: wrn40_2_b31, data.preprocessing: zca}
    results:
      cifar10: {error: 5.78, epoch_seconds: 67.5}
  - name: "B(1,3)"
    settings: {model: wrn40_2_b13, data.preprocessing: zca}
    results:
      cifar10: {error: 6.42, epoch_seconds: 72.2}
  - name: "B(3,1,1)"
    settings: {model: wrn40_2_b311, data.preprocessing: zca}
    results:
      cifar10: {error: 5.86, epoch_seconds: 82.2}
  - name: "B(3,3)"
    settings: {model: wrn28_2, data.preprocessing: zca}
    results:
      cifar10: {error: 5.73, epoch_seconds: 67.5}
  - name: "B(3,1,3)"
    settings: {model: wrn22_2_b313, data.preprocessing: zca}
    results:
      cifar10: {error: 5.78, epoch_seconds: 59.9}
