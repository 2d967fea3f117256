"""Support vector machines on one warm-starting SMO solver. Prediction with ``model.SvmModel`` needs no scikit-learn."""
