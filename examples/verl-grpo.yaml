# GRPO with verl 0.7.0 on two nodes of eight GPUs. verl starts its vLLM engines itself, inside Ray.
# It has not been run; see docs/trainers.md. verl's images hold only its dependencies, so build this one with
#   printf '%s\n' 'FROM verlai/verl:vllm012.latest' 'RUN pip install --no-deps verl==0.7.0' \
#     'RUN pip install "ray[default]>=2.52"' | docker build -t registry.example.com/verl:0.7.0 -
#
# Before the first run, put on the claim the model, and the files that verl's examples/data_preprocess/gsm8k.py writes
# with --local_save_dir /data/gsm8k.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: verl}
spec:
  accessModes: [ReadWriteMany] # every node writes its share of a checkpoint
  resources:
    requests: {storage: 2Ti}
---
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata: {name: verl}
spec:
  ray:
    image: registry.example.com/verl:0.7.0
    resources:
      requests: {cpu: "64"}
      limits: {memory: 512Gi}
    podTemplate:
      spec:
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        volumes:
          - name: data
            persistentVolumeClaim: {claimName: verl}
        containers:
          - name: worker
            volumeMounts:
              - {name: data, mountPath: /data}
    head: {gpus: 8}
    workerGroups:
      - {name: gpu, replicas: 1, gpus: 8}
    job:
      runId: "1"
      backoffLimit: 5
      shutdownAfterFinish: true
      runtimeEnv:
        env_vars: {PYTHONUNBUFFERED: "1"}
      # With resume_mode=auto, each attempt goes on from the last checkpoint in default_local_dir.
      entrypoint: >-
        python3 -m verl.trainer.main_ppo
        trainer.nnodes=2 trainer.n_gpus_per_node=8 trainer.logger=console
        trainer.default_local_dir=/data/checkpoints trainer.resume_mode=auto trainer.save_freq=20
        trainer.test_freq=5 trainer.total_epochs=15
        algorithm.adv_estimator=grpo algorithm.use_kl_in_reward=False
        data.train_files=/data/gsm8k/train.parquet data.val_files=/data/gsm8k/test.parquet
        data.train_batch_size=1024 data.max_prompt_length=512 data.max_response_length=1024
        data.filter_overlong_prompts=True
        actor_rollout_ref.model.path=/data/Qwen2-7B-Instruct actor_rollout_ref.model.use_remove_padding=True
        actor_rollout_ref.actor.optim.lr=1e-6 actor_rollout_ref.actor.ppo_mini_batch_size=256
        actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=40
        actor_rollout_ref.actor.use_kl_loss=True actor_rollout_ref.actor.kl_loss_coef=0.001
        actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=5
        actor_rollout_ref.rollout.tensor_model_parallel_size=2 actor_rollout_ref.rollout.gpu_memory_utilization=0.6
        actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=40
        actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=40
