"""The `native` dialect: a model's own chat template, with the strict parser that reads its calls back."""
