model: RGCF
task: ranking
seed: 2020
use_gpu: false
eval_args:
  split:
    RS:
    - 0.8
    - 0.1
    - 0.1
  group_by: user
  order: RO
  mode: full
metrics:
- Recall
- NDCG
topk:
- 20
valid_metric: Recall@20
dataset: ratings
data_file: ratings.csv
family: gnn
stop_after: 39
embedding_size: 256
message: identity
aggregation: gcn
activation: tanh
n_layers: 1
layer_combination: concat
n_components: 4
component_combination: concat
interaction: sum_mlp
hidden_size: 64
bias: false
loss: bpr
temperature: 0.2
learning_rate: 0.001
weight_decay: 1.0e-05
batches: 1
train_batch_size: 4096
reg_weight: 0.0
epochs: 50
