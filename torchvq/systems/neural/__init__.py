"""`recipe=neural`: embeddings of a pretrained encoder, with the classic score as a second opinion."""

from torchvq.systems.neural.recipe import NeuralRecipe

__all__ = ["NeuralRecipe"]
