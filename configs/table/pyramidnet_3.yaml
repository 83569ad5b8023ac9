title: "PyramidNet Table 3: units"
source: Deep Pyramidal Residual Networks (CVPR 2017)
statistic: not stated
seeds: 1
best_epoch: true
notes:
  - The sizes of the networks are inferred.
rows:
  - name: ResNet (a)
    settings: {model: preresnet110, model.unit: a, recipe: pyramidnet}
    results:
      cifar10: {error: 5.82}
      cifar100: {error: 25.06}
  - name: ResNet (b)
    settings: {model: preresnet110, model.unit: b, recipe: pyramidnet}
    results:
      cifar10: {error: 5.31}
      cifar100: {error: 24.55}
  - name: ResNet (c)
    settings: {model: preresnet110, model.unit: c, recipe: pyramidnet}
    results:
      cifar10: {error: 5.74}
      cifar100: {error: 24.54}
  - name: ResNet (d)
    settings: {model: preresnet110, model.unit: d, recipe: pyramidnet}
    results:
      cifar10: {error: 5.29}
      cifar100: {error: 23.74}
  - name: PyramidNet (a)
    settings: {model: pyramidnet110_a48, model.unit: a}
    results:
      cifar10: {error: 5.15}
      cifar100: {error: 24.40}
  - name: PyramidNet (b)
    settings: {model: pyramidnet110_a48, model.unit: b}
    results:
      cifar10: {error: 4.81}
      cifar100: {error: 23.43}
  - name: PyramidNet (c)
    settings: {model: pyramidnet110_a48, model.unit: c}
    results:
      cifar10: {error: 4.96}
      cifar100: {error: 23.89}
  - name: PyramidNet (d)
    settings: {model: pyramidnet110_a48, model.unit: d}
    results:
      cifar10: {error: 4.62}
      cifar100: {error: 23.31}
  - name: PyramidNet bottleneck (a)
    settings: {model: pyramidnet164_a48, model.unit: a}
    results:
      cifar10: {error: 4.61}
      cifar100: {error: 21.10}
  - name: PyramidNet bottleneck (b)
    settings: {model: pyramidnet164_a48, model.unit: b}
    results:
      cifar10: {error: 4.45}
      cifar100: {error: 20.40}
  - name: PyramidNet bottleneck (c)
    settings: {model: pyramidnet164_a48, model.unit: c}
    results:
      cifar10: {error: 4.56}
      cifar100: {error: 20.44}
  - name: PyramidNet bottleneck (d)
    settings: {model: pyramidnet164_a48, model.unit: d}
    results:
      cifar10: {error: 4.26}
      cifar100: {error: 20.32}
