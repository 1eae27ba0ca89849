import torch
from sklearn import datasets, decomposition, model_selection, preprocessing
from torch.utils.data import DataLoader, TensorDataset


def as_dataset(features, labels):
    return TensorDataset(torch.tensor(features, dtype=torch.float32), torch.tensor(labels).float())


def folds(conf):
    cancer = datasets.load_breast_cancer()
    X, y = cancer.data, cancer.target
    splitter = model_selection.StratifiedKFold(conf["folds"], shuffle=True, random_state=0)
    for fit_rows, held_rows in splitter.split(X, y):
        scaler = preprocessing.MinMaxScaler().fit(X[fit_rows])
        pca = decomposition.PCA(n_components=conf["components"])
        X_fit = pca.fit_transform(scaler.transform(X[fit_rows]))
        X_held = pca.transform(scaler.transform(X[held_rows]))
        loader = DataLoader(as_dataset(X_fit, y[fit_rows]), conf["batch_size"], drop_last=True)
        yield loader, X_held, y[held_rows]
