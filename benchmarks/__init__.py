"""tvmop beside its peers, through the public call: python -m benchmarks [ROW...]"""
