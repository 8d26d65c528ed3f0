"""From whatever lies under `data.root` to labelled images, in three steps.

List:         streams -> archives, columnar -> listing
Plan:         splits, tables, legends -> claims -> plan
Cross-check:  answers, numbers -> labelling
"""
