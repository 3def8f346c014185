"""From images to what training takes: the survey, the frozen pass and its cache."""
