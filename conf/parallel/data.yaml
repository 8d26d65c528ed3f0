# Every rank holds the whole net and takes its rows of the batch.
defaults: [single, _self_]

name: data
