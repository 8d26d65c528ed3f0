from alexnet.parallel._released.strategies import Data as Data
