"""All that can befall a deployment, in any order, with what must always hold checked on the way."""
