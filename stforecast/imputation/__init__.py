"""Imputation: values and bands for the gaps in a record, learnt from the record itself."""
