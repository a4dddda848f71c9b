"""Posterior summaries as a function of the power prior weight a0.

A sweep is computed in two stages. `power_sweep` samples:

1. It fits the model at a few values of a0, the *anchors*, adding anchors until importance sampling
   is accurate at every requested a0 (`swept_model`, `anchors`).
2. It compares the posteriors of the two studies on their own (`study_dependencies`,
   `study_comparison`).
3. It stores the anchors' draws and their historical log likelihood (`record`).

`PowerSweep` (`result`) then estimates from the record alone, with no further sampling:

4. MBAR gives the pooled draws of all anchors an importance weight at each a0, and weighted moments
   and information gains follow (`reweighted_estimates`).
5. `table` assembles these into the summary, `greatest_gain` locates the maximum of a gain, and
   `tipping_point` the weights at which a decision changes.
"""
