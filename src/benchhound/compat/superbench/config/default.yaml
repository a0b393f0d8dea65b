# Used when no config is named: SuperBench's default choice of benchmarks, for a node with 8 GPUs.
superbench:
  monitor: {enable: true}
  var:
    - &once {enable: true, modes: [{name: local}]}
    - &each_gpu {enable: true, modes: [{name: local, proc_num: 8, prefix: "CUDA_VISIBLE_DEVICES={proc_rank}"}]}
    - &eight_ranks {enable: true, frameworks: [pytorch], modes: [{name: torch.distributed, proc_num: 8, node_num: 1}]}
    - &training {num_warmup: 16, num_steps: 128, batch_size: 1, precision: [float32, float16], model_action: [train]}
    - &copies {mem_type: [htod, dtoh, dtod], copy_type: [sm, dma]}
    - &gpcnet
      modes: [{name: mpi, proc_num: 1, mca: {pml: ucx, btl: ^uct, btl_tcp_if_include: eth0}, env: {UCX_NET_DEVICES: "mlx5_0:1"}}]
  benchmarks:
    gpu-burn: {<<: *once, parameters: {time: 300, doubles: true, tensor_core: true}}
    nccl-bw:default: {<<: *once, parameters: {ngpus: 8}}
    nccl-bw:gdr-only:
      enable: true
      parameters: {ngpus: 8}
      modes:
        - name: local
          env: {NCCL_P2P_DISABLE: 1, NCCL_SHM_DISABLE: 1, NCCL_IB_DISABLE: 0, NCCL_NET_GDR_LEVEL: 5,
                NCCL_IB_PCI_RELAXED_ORDERING: 1, NCCL_MIN_NCHANNELS: 16}
    ib-loopback:
      enable: true
      modes:
        - {name: local, proc_num: 4, prefix: "IB_DEVICES=0,2,4,6"}
        - {name: local, proc_num: 4, prefix: "IB_DEVICES=1,3,5,7"}
    mem-bw:
      enable: true
      modes: [{name: local, proc_num: 8, parallel: false, prefix: "CUDA_VISIBLE_DEVICES={proc_rank}"}]
    gpu-copy-bw:correctness:
      <<: *once
      parameters: {<<: *copies, size: 4096, num_warm_up: 0, num_loops: 1, check_data: true}
    gpu-copy-bw:perf: {<<: *once, parameters: *copies}
    nvbandwidth:
      <<: *once
      parameters:
        buffer_size: 128
        num_loops: 18
        test_cases: [host_to_device_memcpy_ce, device_to_host_memcpy_ce, host_to_device_memcpy_sm, device_to_host_memcpy_sm]
    kernel-launch: *each_gpu
    gemm-flops: *each_gpu
    cudnn-function: *each_gpu
    cublas-function: *each_gpu
    matmul: {<<: *each_gpu, frameworks: [pytorch]}
    sharding-matmul: *eight_ranks
    computation-communication-overlap: *eight_ranks
    ort-inference: {<<: *each_gpu, parameters: {batch_size: 1}}
    tensorrt-inference:
      <<: *each_gpu
      parameters:
        pytorch_models: [resnet50, resnet101, resnet152, densenet169, densenet201, bert-base, bert-large]
        batch_size: 1
        seq_length: 224
        precision: int8
    gpt_models: {<<: *eight_ranks, parameters: *training, models: [gpt2-small, gpt2-large]}
    bert_models: {<<: *eight_ranks, parameters: *training, models: [bert-base, bert-large]}
    lstm_models: {<<: *eight_ranks, parameters: *training, models: [lstm]}
    resnet_models: {<<: *eight_ranks, parameters: *training, models: [resnet50, resnet101, resnet152]}
    densenet_models: {<<: *eight_ranks, parameters: *training, models: [densenet169, densenet201]}
    vgg_models: {<<: *eight_ranks, parameters: *training, models: [vgg11, vgg13, vgg16, vgg19]}

    # Off until `enable` names them.
    disk-benchmark: {parameters: {block_devices: [/dev/nvme0n1]}}
    cpu-memory-bw-latency: {parameters: {tests: [bandwidth_matrix, latency_matrix, max_bandwidth]}}
    ib-traffic:
      modes: [{name: mpi, proc_num: 8}]
      parameters: {ib_dev: mlx5_$LOCAL_RANK, gpu_dev: $LOCAL_RANK}
    gpcnet-network-test: *gpcnet
    gpcnet-network-load-test: *gpcnet
    tcp-connectivity: {}
    megatron-gpt:
      modes: [{name: mpi, proc_num: 1}]
      parameters:
        code_base: /opt/superbench/third_party/Megatron/Megatron-DeepSpeed/
        batch_size: 2048
        num_warmup: 0
        num_steps: 10
        precision: [float16, bfloat16]
        deepspeed: true
        sequence_parallel: true
        use_rotary_position_embeddings: true
