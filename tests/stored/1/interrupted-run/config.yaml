model: RGCF
task: ranking
seed: 2020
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
family: als
stop_after: 300
factors: 4
confidence: 3.0
penalty: 15.0
epochs: 300
