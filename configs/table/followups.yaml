title: Later results with these networks
notes:
  - Results that need AutoAugment are left out, since it is not implemented.
rows:
  - name: WRN-28-10 dropout + Cutout 16
    source: uoguelph-mlrg/Cutout
    statistic: mean of 5
    seeds: 5
    settings: {model: wrn28_10_dropout, augment.padding: black, augment.cutout: 16}
    results:
      cifar10: {error: 3.08}
  - name: WRN-28-10 dropout + Cutout 8
    source: uoguelph-mlrg/Cutout
    statistic: mean of 5
    seeds: 5
    settings: {model: wrn28_10_dropout, augment.padding: black, augment.cutout: 8}
    results:
      cifar100: {error: 18.41}
  - name: PyramidNet-200 a=240 + CutMix
    source: clovaai/CutMix-PyTorch, issue 36
    statistic: mean of last epochs
    seeds: 3
    settings:
      model: pyramidnet200_a240
      train.batch_size: 64
      optim.lr: 0.25
      augment.padding: black
      augment.cutmix: 1
      augment.mix_probability: 0.5
    results:
      cifar100: {error: 15.07, note: The 14.23 that is often quoted is the best epoch of the best run.}
  - name: PyramidNet-110 a=270 + ShakeDrop
    source: imenurok/ShakeDrop
    statistic: not stated
    settings: {model: pyramidnet110_a270, model.shakedrop: 0.5}
    results:
      cifar100: {error: 15.78}
