"""Presets, installed as the package wrn_train.configs."""
