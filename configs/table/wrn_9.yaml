title: "WRN Table 9: best results"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: single run
seeds: 1
rows:
  - name: WRN-40-10 dropout
    settings: {model: wrn40_10_dropout}
    results:
      cifar10: {error: 3.8}
      cifar100: {error: 18.3}
  - name: WRN-16-8 dropout
    settings: {model: wrn16_8_dropout}
    results:
      svhn: {error: 1.54}
  - name: WRN-50-2-bottleneck
    settings: {model: wrn50_2}
    results:
      imagenet: {error: 21.9, top5_error: 5.79, note: "The top-5 error is a misprint; Table 8's 6.03 is right."}
