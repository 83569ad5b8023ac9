title: "WRN Table 5: against other networks"
source: Wide Residual Networks (arXiv 1605.07146)
statistic: median of 5
seeds: 5
rows:
  - name: ResNet-110
    settings: {model: resnet110}
    cited: true
    results:
      cifar10: {error: 6.43}
      cifar100: {error: 25.16}
  - name: ResNet-1202
    settings: {model: resnet1202}
    cited: true
    results:
      cifar10: {error: 7.93}
      cifar100: {error: 27.82, note: "This figure belongs to ResNet-1001, as PyramidNet's Table 4 has it."}
  - name: stochastic-depth-110
    settings: {model: resnet110_stochastic}
    cited: true
    results:
      cifar10: {error: 5.23}
      cifar100: {error: 24.58}
  - name: stochastic-depth-1202
    settings: {model: resnet1202_stochastic}
    cited: true
    results:
      cifar10: {error: 4.91}
  - name: pre-ResNet-110
    settings: {model: preresnet110}
    cited: true
    results:
      cifar10: {error: 6.37}
  - name: pre-ResNet-164
    settings: {model: preresnet164}
    cited: true
    results:
      cifar10: {error: 5.46}
      cifar100: {error: 24.33}
  - name: pre-ResNet-1001
    settings: {model: preresnet1001}
    cited: true
    results:
      cifar10: {error: 4.92}
      cifar100: {error: 22.71}
  - name: pre-ResNet-1001 batch 64
    settings: {model: preresnet1001, train.batch_size: 64}
    cited: true
    results:
      cifar10: {error: 4.64, note: Its source paper gives 4.62.}
  - name: WRN-40-4
    settings: {model: wrn40_4}
    results:
      cifar10: {error: 4.53}
      cifar100: {error: 21.18}
  - name: WRN-16-8
    settings: {model: wrn16_8}
    results:
      cifar10: {error: 4.27}
      cifar100: {error: 20.43}
  - name: WRN-28-10
    settings: {model: wrn28_10}
    results:
      cifar10: {error: 4.00}
      cifar100: {error: 19.25}
