from alexnet.parallel._released.strategies import Split as Split
