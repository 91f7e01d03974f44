"""scikit-learn, LightGBM and XGBoost models, converted to ONNX, beside onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import ensemble, impute, linear_model, pipeline, preprocessing, svm

from tests.graphs import assert_close, check, noise, ort, session_of

X = noise(300, 6)
SCORE = X[:, 0] * X[:, 1] + X[:, 2]
TARGETS = {
    2: (SCORE > 0).astype(np.int64),
    3: np.digitize(SCORE, [-0.5, 0.5]),
    "named": np.where(SCORE > 0, "oui", "non"),
}
UNSEEN = noise(97, 6, seed=1)


def comparable(outputs):
    """Yields each output as arrays. A list of maps becomes two: its keys and its values."""
    for y in outputs:
        if isinstance(y, list):
            yield np.array(sorted(y[0]))
            yield np.float32([[row[key] for key in sorted(row)] for row in y])
        else:
            yield y


def assert_agrees(model, x=UNSEEN):
    """Compares outputs and their types with onnxruntime's.

    Returns the operators run on the host.
    """
    feeds, session = {model.graph.input[0].name: x}, session_of(model)
    assert_close(
        list(comparable(session.run(None, feeds))), list(comparable(ort(model, feeds))), 1e-4
    )
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).get_outputs()
    assert [value.type for value in session.get_outputs()] == [value.type for value in theirs]
    return {node.op_type for node in session.stats.host_nodes}


@pytest.mark.parametrize("classes", TARGETS)
@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(20, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=20, random_state=0),
        linear_model.LogisticRegression(),
        svm.SVC(probability=True, random_state=0),
        svm.SVC(kernel="poly"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_classifiers(estimator, classes):
    hosted = assert_agrees(to_onnx(estimator.fit(X, TARGETS[classes]), X[:1]))
    assert classes == "named" or hosted <= {"ZipMap"}


@pytest.mark.parametrize(
    "estimator",
    [ensemble.ExtraTreesRegressor(10, random_state=0), linear_model.Ridge(), svm.SVR()],
    ids=lambda estimator: type(estimator).__name__,
)
def test_regressors_behind_preprocessing(estimator):
    steps = [
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        preprocessing.Normalizer(),
        estimator,
    ]
    model = to_onnx(pipeline.make_pipeline(*steps).fit(X, SCORE), X[:1])
    assert assert_agrees(model, np.where(UNSEEN > 1.5, np.nan, UNSEEN)) == set()


@pytest.mark.parametrize("encoder", [preprocessing.OneHotEncoder(), preprocessing.OrdinalEncoder()])
def test_encoders_of_strings(encoder):
    words = np.array([["été", "a"], ["hiver", "b"], ["été", "c"]], object)
    assert_agrees(
        to_onnx(encoder.fit(words), initial_types=[("x", StringTensorType([None, 2]))]), words
    )


def test_encoders_of_numbers_stay_on_the_gpu():
    body = """l = ai.onnx.ml.LabelEncoder <keys_int64s = [7, -3, 50], values_int64s = [1, 2, 3]> (x)
              y = ai.onnx.ml.OneHotEncoder <cats_int64s = [3, 1]> (l)"""
    session = check(body, {"x": np.int64([50, -9, 7, 8, -3, 99])}, oracle=ort, outputs="ly")
    assert session.stats.host_nodes == ()


@pytest.mark.models
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosted_trees_with_missing_values(library, classes):
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    kinds = {"lightgbm": lightgbm.LGBMClassifier, "xgboost": xgboost.XGBClassifier}
    fitted = kinds[library](n_estimators=50).fit(np.where(X > 1.5, np.nan, X), TARGETS[classes])
    model = getattr(onnxmltools, f"convert_{library}")(
        fitted, initial_types=[("x", FloatTensorType([None, 6]))]
    )
    assert assert_agrees(model, np.where(UNSEEN > 1, np.nan, UNSEEN)) <= {"ZipMap"}
