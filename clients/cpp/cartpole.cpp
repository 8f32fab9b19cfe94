// A cart-pole (Barto et al., 1983) that owns its loop, and prints each episode's return.
//
//   c++ -std=c++17 -O2 -DMSGPACK_NO_BOOST cartpole.cpp -lzmq -o cartpole
//   ./cartpole tcp://127.0.0.1:5600 [EPISODES [KEY_FILE]]      0 episodes is until the run ends
#include <array>
#include <cmath>
#include <random>

#include "apex_zmq_client.hpp"

// The cart's place and speed, and the pole's angle and its rate.
using State = std::array<double, 4>;

State simulate(const State& state, double force) {
    const double gravity = 9.8, pole_mass = 0.1, mass = 1.1, half_length = 0.5, seconds = 0.02;
    const auto [place, speed, angle, rate] = state;
    const double sine = std::sin(angle), cosine = std::cos(angle);
    const double push = (force + pole_mass * half_length * rate * rate * sine) / mass;
    const double inertia = half_length * (4.0 / 3 - pole_mass * cosine * cosine / mass);
    const double spin = (gravity * sine - cosine * push) / inertia;
    const double acceleration = push - pole_mass * half_length * spin * cosine / mass;
    return {place + seconds * speed, speed + seconds * acceleration, angle + seconds * rate,
            rate + seconds * spin};
}

int main(int count, char** arguments) try {
    const int episodes = count > 2 ? std::stoi(arguments[2]) : 0;
    apex_zmq::Client<int> client(count > 1 ? arguments[1] : "tcp://127.0.0.1:5600",
                                 count > 3 ? arguments[3] : "");
    std::mt19937 random{std::random_device{}()};
    std::uniform_real_distribution<double> near_zero(-0.05, 0.05);

    for (int episode = 0; episode < episodes || !episodes; ++episode) {
        State state;
        for (double& value : state) value = near_zero(random);
        std::optional<int> action = client.reset(state);
        int steps = 0;
        while (action) {
            state = simulate(state, *action ? 10 : -10);
            const bool has_fallen = std::abs(state[0]) > 2.4 || std::abs(state[2]) > 12 * M_PI / 180;
            action = client.step(state, 1.0, has_fallen, ++steps == 500);
        }
        std::cout << steps << std::endl;
    }
} catch (const apex_zmq::RunEnded&) {
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
