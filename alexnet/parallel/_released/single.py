from alexnet.parallel._released.strategies import Single as Single
