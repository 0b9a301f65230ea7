"""The `gnn` family: graph neural networks on the user-item graph, trained by gradient descent."""

# A saved model can be opened only after its scorers have registered their wire types.
from recbole_rgcf.models.gnn import scorers as scorers
