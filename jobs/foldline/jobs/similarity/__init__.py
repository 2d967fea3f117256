"""Remote-homolog search: domain embeddings, exact nearest neighbours, and reranking by alignment."""
