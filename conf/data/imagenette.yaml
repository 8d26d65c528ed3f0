# Jeremy Howard's ten easy ImageNet classes, from fast.ai, with a short side of 320 pixels.
defaults: [folder, _self_]

name: imagenette
url: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz
md5: 3df6f0d01a2c9592104656642f5e78a3
