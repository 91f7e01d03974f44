"""Names what a photo shows, with ResNet-50: python examples/classify.py PHOTO"""

import sys

import numpy as np
from exporting import exported
from transformers import AutoImageProcessor, ResNetForImageClassification
from transformers.image_utils import load_image

import pyweb

NAME = "microsoft/resnet-50"
model = ResNetForImageClassification.from_pretrained(NAME)
processor = AutoImageProcessor.from_pretrained(NAME)
pixels = processor(load_image(sys.argv[1]), return_tensors="np").pixel_values
path = exported("resnet-50", model, lambda x: model(x).logits.softmax(1), pixels=(pixels, {}))

session = pyweb.InferenceSession(path, device="webgpu")
(batch,) = session.run(None, {"pixels": pixels})
probabilities = batch[0]
for label in np.argsort(-probabilities)[:5]:
    print(f"{probabilities[label]:6.1%}  {model.config.id2label[label]}")
