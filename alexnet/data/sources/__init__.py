"""From whatever lies under `data.root` to labelled images, in three steps.

List:         streams -> archives, columnar -> tree, store -> listing
Plan:         splits -> places; folders, tables, in_order, legends -> evidence -> parts -> plan
Cross-check:  answers, claims, numbers -> labelling
"""
