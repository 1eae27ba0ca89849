import numpy as np
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches


def load(components: int, batch_size: int):
    features, cultivar = load_wine(return_X_y=True)
    one_hot = np.eye(3, dtype=np.float32)[cultivar]
    x_train, x_test, c_train, c_test = train_test_split(
        features, one_hot, train_size=4 * batch_size, test_size=batch_size, random_state=0
    )
    whiten = make_pipeline(StandardScaler(), PCA(n_components=components, whiten=True))
    x_train = whiten.fit_transform(x_train)
    x_test = whiten.transform(x_test)
    train = [(x_train[rows], c_train[rows]) for rows in gen_batches(len(x_train), batch_size)]
    return train, [(x_test, c_test)]
