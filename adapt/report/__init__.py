"""The HTML reports. Only the run's report needs torch."""
