from alexnet.parallel._exchanges import all_gather, all_reduce

gather, add_up = all_gather, all_reduce
