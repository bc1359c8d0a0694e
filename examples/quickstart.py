"""What do the body and the blood of 442 diabetes patients have in common?

The data is from Efron, Hastie, Johnstone and Tibshirani (2004), and comes with scikit-learn.
"""

from sklearn.datasets import load_diabetes

from distmv.model_selection import permutation_test
from distmv.nonparametric import KCCA
from distmv.plotting import plot_significance

patients = load_diabetes(scaled=False).data
body = patients[:, :4]  # age, sex, body mass index and blood pressure
blood = patients[:, 4:]  # six measurements of serum

result = permutation_test(KCCA(latent_dimensions=3), [body, blood])
print("Held-out correlations:", result.correlations.round(2))
print("p-values:", result.pvalues)
plot_significance(result).figure.savefig("quickstart.png")
