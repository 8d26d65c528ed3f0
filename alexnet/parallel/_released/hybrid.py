from alexnet.parallel._released.strategies import Hybrid as Hybrid
