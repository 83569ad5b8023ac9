title: "PyramidNet Table 5: ImageNet"
source: Deep Pyramidal Residual Networks (CVPR 2017)
statistic: not stated
seeds: 1
best_epoch: true
notes:
  - "The @320 rows evaluate the same weights with the short side at 320 (inferred)."
rows:
  - name: "ResNet-152 @224"
    settings: {model: resnet152}
    cited: true
    results:
      imagenet: {error: 23.0, top5_error: 6.7}
  - name: "Pre-ResNet-152 @224"
    cited: true
    results:
      imagenet: {error: 22.2, note: "These figures match fb.resnet.torch's post-activation ResNet-152.", top5_error: 6.2}
  - name: "Pre-ResNet-200 @224"
    settings: {model: preresnet200}
    cited: true
    results:
      imagenet: {error: 21.7, top5_error: 5.8}
  - name: "WRN-50-2-bottleneck @224"
    settings: {model: wrn50_2}
    cited: true
    results:
      imagenet: {error: 21.9, top5_error: 6.0}
  - name: "ResNet-200 @320"
    crop: 320
    cited: true
    results:
      imagenet: {error: 21.8, top5_error: 6.0}
  - name: "Pre-ResNet-200 @320"
    settings: {model: preresnet200}
    crop: 320
    cited: true
    results:
      imagenet: {error: 20.1, top5_error: 4.8}
  - name: "PyramidNet-200 a=300 @224"
    settings: {model: pyramidnet200_a300}
    results:
      imagenet: {error: 20.5, top5_error: 5.3}
  - name: "PyramidNet-200 a=300 dropout @224"
    settings: {model: pyramidnet200_a300_dropout}
    results:
      imagenet: {error: 20.5, top5_error: 5.4}
  - name: "PyramidNet-200 a=450 dropout @224"
    settings: {model: pyramidnet200_a450_dropout}
    results:
      imagenet: {error: 20.1, top5_error: 5.4}
  - name: "PyramidNet-200 a=300 @320"
    settings: {model: pyramidnet200_a300}
    crop: 320
    results:
      imagenet: {error: 19.6, top5_error: 4.8}
  - name: "PyramidNet-200 a=300 dropout @320"
    settings: {model: pyramidnet200_a300_dropout}
    crop: 320
    results:
      imagenet: {error: 19.5, top5_error: 4.8}
  - name: "PyramidNet-200 a=450 dropout @320"
    settings: {model: pyramidnet200_a450_dropout}
    crop: 320
    results:
      imagenet: {error: 19.2, top5_error: 4.7}
