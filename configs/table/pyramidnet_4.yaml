title: "PyramidNet Table 4: CIFAR"
source: Deep Pyramidal Residual Networks (CVPR 2017)
statistic: mean of an unstated number of runs
seeds: 3
best_epoch: true
notes:
  - "Depths 200, 236 and 272 are not in the conference version; their figures are from the authors' README."
rows:
  - name: ResNet-110
    settings: {model: resnet110}
    cited: true
    results:
      cifar10: {error: 6.43}
      cifar100: {error: 25.16}
  - name: ResNet-1001
    cited: true
    results:
      cifar100: {error: 27.82}
  - name: ResNet-1202
    settings: {model: resnet1202}
    cited: true
    results:
      cifar10: {error: 7.93}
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
      cifar10: {error: 4.62}
      cifar100: {error: 22.71}
  - name: WRN-40-4
    settings: {model: wrn40_4, data.preprocessing: zca}
    cited: true
    results:
      cifar10: {error: 4.97}
      cifar100: {error: 22.89}
  - name: WRN-28-10
    settings: {model: wrn28_10, data.preprocessing: zca}
    cited: true
    results:
      cifar10: {error: 4.17}
      cifar100: {error: 20.50}
  - name: PyramidNet-110 a=48
    settings: {model: pyramidnet110_a48}
    results:
      cifar10: {error: 4.58, std: 0.06}
      cifar100: {error: 23.12, std: 0.04}
  - name: PyramidNet-110 a=84
    settings: {model: pyramidnet110_a84}
    results:
      cifar10: {error: 4.26, std: 0.23}
      cifar100: {error: 20.66, std: 0.40}
  - name: PyramidNet-110 a=270
    settings: {model: pyramidnet110_a270}
    results:
      cifar10: {error: 3.73, std: 0.04}
      cifar100: {error: 18.25, std: 0.10}
  - name: PyramidNet-164 a=270
    settings: {model: pyramidnet164_a270}
    results:
      cifar10: {error: 3.48, std: 0.20}
      cifar100: {error: 17.01, std: 0.39}
  - name: PyramidNet-200 a=240
    settings: {model: pyramidnet200_a240}
    source: jhkim89/PyramidNet README
    results:
      cifar10: {error: 3.44, statistic: not stated, seeds: 1}
      cifar100: {error: 16.51, statistic: not stated, seeds: 1}
  - name: PyramidNet-236 a=220
    settings: {model: pyramidnet236_a220}
    source: jhkim89/PyramidNet README
    results:
      cifar10: {error: 3.40, statistic: not stated, seeds: 1}
      cifar100: {error: 16.37, statistic: not stated, seeds: 1}
  - name: PyramidNet-272 a=200
    settings: {model: pyramidnet272_a200}
    source: jhkim89/PyramidNet README
    results:
      cifar10: {error: 3.31, statistic: not stated, seeds: 1}
      cifar100: {error: 16.35, statistic: not stated, seeds: 1}
