apiVersion: v2
name: traind
description: Fine-tunes language models with LoRA across many devices.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
