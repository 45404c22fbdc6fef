"""The parts of EC2 that moto gets wrong or serves too slowly. Error codes and texts imitate reported ones."""
