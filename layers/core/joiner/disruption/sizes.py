"""One number for how much a pod asks for. It only ever decides an order."""

from joiner.api.quantity import CPU, MEMORY, Resources

# On EC2 a vCPU rents for about as much as 8 GiB.
_BYTES_PER_MILLICORE = 8 * 2**30 / 1000


def weight(requests: Resources) -> float:
    return requests.get(CPU, 0) + requests.get(MEMORY, 0) / _BYTES_PER_MILLICORE
