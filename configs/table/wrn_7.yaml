title: "WRN Table 7: wider ResNets on ImageNet"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: not stated
seeds: 1
rows:
  - name: WRN-18-1.0
    settings: {model: resnet18}
    results:
      imagenet: {error: 30.4, top5_error: 10.93}
  - name: WRN-18-1.5
    settings: {model: wrn18_1.5}
    results:
      imagenet: {error: 27.06, top5_error: 9.0}
  - name: WRN-18-2.0
    settings: {model: wrn18_2}
    results:
      imagenet: {error: 25.58, top5_error: 8.06}
  - name: WRN-18-3.0
    settings: {model: wrn18_3}
    results:
      imagenet: {error: 24.06, top5_error: 7.33}
  - name: WRN-34-1.0
    settings: {model: resnet34}
    results:
      imagenet: {error: 26.77, top5_error: 8.67}
  - name: WRN-34-1.5
    settings: {model: wrn34_1.5}
    results:
      imagenet: {error: 24.5, top5_error: 7.58}
  - name: WRN-34-2.0
    settings: {model: wrn34_2}
    results:
      imagenet: {error: 23.39, top5_error: 7.00}
