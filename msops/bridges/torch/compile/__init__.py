"""The back end behind `torch.compile(model, backend="msops")`.

backend.py     takes Dynamo's graph, and specialises it for each set of shapes
recording.py   runs each of its nodes on fake tensors, and keeps the ATen calls
table.py       says what each ATen operator is in msops
partition.py   cuts the nodes into pieces for msops, and those left to PyTorch
piece.py       runs a piece, with its gradient
"""
