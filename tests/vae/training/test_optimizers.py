import pytorch_optimizer
import torch

from vae.training.optimizers import Adam, MatrixLocation, Soap


def run_step(optimizer, gradient, lr, global_step):
    optimizer.before_step(gradient, lr, global_step)
    optimizer.update(gradient)
    optimizer.after_step(global_step)


def test_adam_matches_pytorch():
    torch.manual_seed(0)
    weights = torch.randn(100)
    reference_weights = weights.clone().requires_grad_()
    adam, reference = Adam(weights, weight_decay=0.1), torch.optim.AdamW([reference_weights], lr=0.01, weight_decay=0.1)
    for global_step in range(1, 30):
        reference_weights.grad = torch.randn(100)
        run_step(adam, reference_weights.grad.clone(), 0.01, global_step)
        reference.step()
    torch.testing.assert_close(weights, reference_weights.detach())


class EveryStepSoap(Soap):
    GRAM_UPDATE_INTERVAL = BASIS_UPDATE_INTERVAL = 1
    MIN_VARIANCE_RATIO = 0  # the reference implementation has no lower bound


def test_soap_matches_reference_implementation_on_ill_conditioned_problem():
    """The reference rotates each side up to `max_precondition_dim`, so this layer has too many rows for that."""
    torch.manual_seed(0)
    row_count, column_count, lr = 60, 8, 0.02
    inputs = (
        torch.randn(200, column_count)
        * torch.logspace(0, -1, column_count)
        @ torch.linalg.qr(torch.randn(column_count, column_count)).Q
    )
    target = torch.randn(row_count, column_count)

    def compute_gradient(matrix):
        return (matrix - target) @ inputs.T @ inputs

    vector = torch.zeros(1 + row_count * column_count)
    layers = [MatrixLocation(0, 1, 1), MatrixLocation(1, row_count, column_count)]
    soap, matrix = EveryStepSoap(vector, 0, layers, torch.float32), layers[1].get_view(vector)
    reference_weights, adam_weights = (torch.zeros(row_count, column_count, requires_grad=True) for _ in range(2))
    reference = pytorch_optimizer.SOAP(
        [reference_weights],
        lr,
        Soap.BETAS,
        Soap.GRAM_DECAY,
        weight_decay=0,
        precondition_frequency=1,
        max_precondition_dim=column_count,
    )
    adam = torch.optim.Adam([adam_weights], lr, Soap.BETAS)
    reference_weights.grad = compute_gradient(reference_weights.detach())
    reference.step()  # its first step only initializes the basis
    for global_step in range(1, 61):
        run_step(soap, torch.cat([torch.zeros(1), compute_gradient(matrix).flatten()]), lr, global_step)
        for weights, optimizer in ((reference_weights, reference), (adam_weights, adam)):
            weights.grad = compute_gradient(weights.detach())
            optimizer.step()
    assert (matrix - reference_weights).norm() < 1e-3 * reference_weights.norm()
    assert (adam_weights - reference_weights).norm() > 0.3 * reference_weights.norm()


def test_soap_step_stays_bounded_after_basis_update_with_dead_units():
    torch.manual_seed(0)
    weights, lr = torch.zeros(4 * 16), 0.01
    soap = Soap(weights, 0, [MatrixLocation(0, 4, 16)], torch.float32, rotate_first=True)
    for global_step in range(1, 50):
        previous_weights, is_active = weights.clone(), torch.rand(16) < 0.15
        run_step(soap, (torch.randn(4, 16) * is_active).flatten(), lr, global_step)
        assert (weights - previous_weights).norm() < 2 * lr * len(weights) ** 0.5
