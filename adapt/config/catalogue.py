"""A line about each method and recipe. Kept apart from them, so that listing them needs no torch."""

METHOD_SUMMARIES = {
    "auto": "srda-g+daln, which together are steadier than either.",
    "source-only": "No adaptation: the source's labels alone.",
    "srda-g": "SRDA: predictions that hold under a Gaussian push of the features.",
    "srda-f": "SRDA, pushing along the gradient against the predicted class.",
    "srda-v": "SRDA, pushing in the virtual adversarial direction.",
    "srda-g-image": "srda-g, pushing the image (or, after frozen layers, their output).",
    "srda-f-image": "srda-f, pushing the image.",
    "srda-v-image": "srda-v, pushing the image.",
    "daln": "DALN: the classifier is the critic of a nuclear-norm gap between the domains.",
    "daln-frobenius": "DALN with the Frobenius norm.",
    "dann": "DANN: a domain discriminator on the features.",
    "cdan": "CDAN: a domain discriminator on the features and the prediction.",
    "mdd": "MDD: a second classifier that disagrees on the target alone.",
    "mcc": "MCC: less confusion between classes on the target.",
    "mcd": "MCD: features on which two classifiers agree.",
    "nwd": "DALN's term as a regulariser for another method, as in mcc+nwd.",
}

RECIPE_SUMMARIES = {
    "default": "Chooses the network, and guards against harm. Made for a laptop.",
    "srda-digits": "SRDA on MNIST and USPS: two convolutions, 28 px, 150 epochs.",
    "srda-svhn": "SRDA from SVHN to MNIST: three convolutions, 32 px, 150 epochs.",
    "srda-signs": "SRDA from synthetic to real traffic signs: three convolutions, 40 px, 150 epochs.",
    "srda-visda": "SRDA on VisDA-2017: ResNet-101, 15 epochs. Wants a GPU.",
    "srda-office": "SRDA on Office-31: ResNet-101, 50 epochs. Wants a GPU.",
    "daln": "DALN on Office-31, Office-Home or ImageCLEF: ResNet-50, 10,000 steps. Wants a GPU.",
    "dann-digits": "DANN on MNIST and USPS, as the Transfer Learning Library runs it: LeNet, 50,000 steps.",
    "cdan-digits": "The same for CDAN.",
    "mdd-digits": "The same for MDD, which has a wider head.",
}
