title: "PyramidNet Figure 7: additive and multiplicative widening"
source: jhkim89/PyramidNet README
statistic: not stated
seeds: 1
best_epoch: true
notes:
  - "The figures are those of the authors' README, not readings from the plot."
rows:
  - name: mul a=4.75
    settings: {model: pyramidnet110_m4.75}
    results:
      cifar10: {error: 4.62}
      cifar100: {error: 23.16}
  - name: add a=48
    settings: {model: pyramidnet110_a48}
    results:
      cifar10: {error: 4.62}
      cifar100: {error: 23.31}
  - name: mul a=8
    settings: {model: pyramidnet110_m8}
    results:
      cifar10: {error: 4.50}
      cifar100: {error: 20.94}
  - name: add a=84
    settings: {model: pyramidnet110_a84}
    results:
      cifar10: {error: 4.27}
      cifar100: {error: 20.21}
  - name: mul a=27
    settings: {model: pyramidnet110_m27}
    results:
      cifar10: {error: 4.06}
      cifar100: {error: 18.79}
  - name: add a=270
    settings: {model: pyramidnet110_a270}
    results:
      cifar10: {error: 3.73}
      cifar100: {error: 18.25}
