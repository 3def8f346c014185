"""Every constant of the pseudo-labels and the judge that was chosen by its results.

`python -m bench.accuracy.constants DATA` chooses each again with one set of images left out.
"""

# The layout
SHRINKAGE = 0.8
"""How far a scatter is pulled towards the identity before whitening: it is only a hint about another domain's."""
TARGET_SCATTER = 0.7
"""The most that the target's own scatter counts for in the whitening."""
SAME_SCENE = 0.1
"""Images are one scene within this share of the squared distance between two images of a class."""
NEIGHBOURS = 10
FEWEST_NEIGHBOURS = 3
TYPICAL_CLASS = 100
"""The source images behind a class's mean, which set its sampling error."""

# A reading
FIRST_SHARPNESS = 5.0
"""A first guess is soft, so that neighbours can outvote a scene."""
SHARPNESS = 20.0
ROUNDS = 5
"""Of fitting, and of smoothing over neighbours."""
OWN_MEANS = 0.7
"""The trust in the target's own class means, against the source's."""
PRESENT = 0.2
"""The part of an equal share at which a class counts as half present. It is also an empty class's prior."""
CONTRAST = 0.5
"""How far apart the classes typically lie in a new domain, relative to the source."""
DOMINANT = 0.65
DOMINANT_TRIES = 3

# The weights of the readings
DECISIVENESS = 12.0
"""The power of its separation that gives a reading's weight: 6% more separation, twice the weight."""
MISFIT = 0.2
"""How much it counts as noise that a class lies elsewhere than the source has it."""
STRAYS = 0.03
"""The share of images that may lie outside any pattern: they show no contrast, and no stated mix rules them out."""
SMALL_SHIFT = 0.25
"""The shift, in distances of a class from the centre, at which the target's place tells half of what it could."""
MIX_PRECISION = 50.0
"""The log weight that a reading loses by the squared Hellinger distance of its mix from the one it should have."""
EVEN_ODDS = 15.0
"""In favour of a reading that began with even classes and stayed so."""
LEAST_WEIGHT = 0.15
"""Of the labels in training. With less, the outcome for many even classes depends on the seed."""
CAUTION = 2.0
"""The power of the unadapted model's probabilities in the labels, when the shift may be sampling error alone."""

# The judge
UNRELATED = 0.012
"""Images whose kinship times separation is under this are unrelated to the source. At twice it, they are related."""
UNRELATED_FIT = 0.5
"""The same for a trained backbone's fit, and for the consistency of a model with no statistics."""
NARROW = 0.8
"""A trained backbone whose source images have this cosine to their classes keeps little else of an image."""
WEAK_SIGNAL = 0.105
WEAK_FIT = 0.72
"""Where the doubt is one half, on a frozen backbone and on a trained one."""
STEEPNESS = 8.0
UNSEEN = 0.08
"""The least doubt. No grouping of the images shows errors such as ambiguous ones."""
UNANCHORED = 0.7
"""The doubt about a model with no statistics."""
GUESSWORK = 3.0
"""The power of the doubt that gives the share of guesses among the chances."""
LUCK = 0.5
"""The share of chance accuracy that a model keeps where the doubt comes true."""
MARGIN = 0.45
"""The share of the judge's own errors by which a gain must exceed zero. Unseen ones cost both models alike."""
NEGLIGIBLE = 0.03
COLLAPSED = 0.55
ONE_CLASS = 1.2
"""Predictions have collapsed under this share of the labels' classes, or this many on unrelated images."""
