title: "PyramidNet Table 2: shortcuts"
source: Deep Pyramidal Residual Networks (CVPR 2017)
statistic: not stated
seeds: 1
best_epoch: true
notes:
  - The size of the network and the wiring of the shortcuts are inferred.
rows:
  - name: (a)
    settings: {model: pyramidnet110_a48, model.shortcut: a}
    results:
      cifar10: {error: 5.03}
      cifar100: {error: 23.48}
  - name: (b)
    settings: {model: pyramidnet110_a48, model.shortcut: b}
    results:
      cifar10: {error: 6.84}
      cifar100: {error: 31.29}
  - name: (c)
    settings: {model: pyramidnet110_a48, model.shortcut: c}
    results:
      cifar10: {error: 6.98}
      cifar100: {error: 31.62}
  - name: (d)
    settings: {model: pyramidnet110_a48, model.shortcut: d}
    results:
      cifar10: {error: 4.70}
      cifar100: {error: 22.77}
