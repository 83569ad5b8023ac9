title: "WRN Table 8: bottleneck ResNets on ImageNet"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: single run
seeds: 1
rows:
  - name: ResNet-50
    settings: {model: resnet50}
    cited: true
    results:
      imagenet: {error: 24.01, top5_error: 7.02}
  - name: ResNet-101
    settings: {model: resnet101}
    cited: true
    results:
      imagenet: {error: 22.44, top5_error: 6.21}
  - name: ResNet-152
    settings: {model: resnet152}
    cited: true
    results:
      imagenet: {error: 22.16, top5_error: 6.16}
  - name: WRN-50-2-bottleneck
    settings: {model: wrn50_2}
    results:
      imagenet: {error: 21.9, top5_error: 6.03}
  - name: pre-ResNet-200
    settings: {model: preresnet200}
    cited: true
    results:
      imagenet: {error: 21.66, top5_error: 5.79}
