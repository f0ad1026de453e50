import os

from benchopt import BaseDataset
from sklearn.datasets import load_svmlight_file


class Dataset(BaseDataset):
    name = "libsvm"

    def get_data(self):
        X, y = load_svmlight_file(os.environ["STUDY_FILE"])
        return {"X": X, "y": (y > 0) * 1.0}
