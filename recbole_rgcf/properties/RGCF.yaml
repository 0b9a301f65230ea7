# Defaults of `model: RGCF` for both tasks. The architecture and the recipe have none:
# what the user leaves out is retrieved.
task: ranking            # or rating
space: extended          # or gnn or paper
top: ~                   # train exactly this many models
time_budget: ~           # seconds
screen: none             # or regnas or early: first screen a longer list of networks
ranker: ~                # a meta-ranker file; the shipped one by default
split: ~                 # user, global, time or last; short for eval_args
refit: True              # under order: TO, refit to the validation rows too before the test
data_file: ~             # a table of interactions, in place of data_path/dataset
valid_file: ~            # the user's own split
test_file: ~
download_url: ~          # replaces the publishers' base address
cache_dir: ~             # for downloads; the user's cache directory by default
encoding: utf-8-sig

# ml-100k's own defaults would scale the ratings and load side files.
normalize_all: ~
load_col: {inter: [user_id, item_id, rating, timestamp]}
user_inter_num_interval: ~
item_inter_num_interval: ~
