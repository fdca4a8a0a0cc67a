apiVersion: v2
name: workerpool
description: An operator for LLM inference worker pools, with ports that cannot collide
type: application
version: 0.2.0
appVersion: 0.2.0
# Pods use the preStop sleep action, which is on by default from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [llm, inference, sglang, vllm, ray]
