// A client of an apex-zmq actor or of `apex-zmq serve`. It needs C++17, cppzmq and msgpack-cxx.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <msgpack.hpp>
#include <zmq.hpp>

namespace apex_zmq {

// The run is over, so no more actions will come.
struct RunEnded : std::runtime_error { using std::runtime_error::runtime_error; };
// The actor has refused the call, and says why. The episode is lost.
struct Refused : std::runtime_error { using std::runtime_error::runtime_error; };
// No answer came in time. Go on with `step`, or begin again with `reset`.
struct Timeout : std::runtime_error { using std::runtime_error::runtime_error; };

using NoInfo = std::map<std::string, double>;

// Returns a picture, or any other array of bytes, in a form that is far cheaper than nested vectors.
inline msgpack::type::ext picture(const std::uint8_t* pixels, const std::vector<std::uint32_t>& shape) {
    std::string data = "|u1";
    data += static_cast<char>(shape.size());
    std::size_t size = 1;
    for (std::uint32_t side : shape) {
        for (int shift = 0; shift < 32; shift += 8) data += static_cast<char>(side >> shift);
        size *= side;
    }
    data.append(reinterpret_cast<const char*>(pixels), size);
    return {1, data.data(), static_cast<std::uint32_t>(data.size())};
}

// Gets one environment's actions. `Action` is what msgpack converts one to, such as `int` or
// `std::vector<float>`. An observation or an info is anything that msgpack packs.
template <class Action>
class Client {
public:
    explicit Client(std::string address, const std::string& key_file = "", double timeout_seconds = 60)
        : address_(std::move(address)), timeout_(timeout_seconds) {
        socket_.set(zmq::sockopt::linger, 0);
        socket_.set(zmq::sockopt::sndhwm, 2);
        socket_.set(zmq::sockopt::connect_timeout, 2000);
        socket_.set(zmq::sockopt::tcp_maxrt, 8000);
        if (!key_file.empty()) use_key(key_file);
        socket_.connect(address_);
    }

    // Begins an episode, and returns its first action.
    template <class Observation, class Info = NoInfo>
    Action reset(const Observation& observation, const Info& info = {}) {
        return call(request("reset", observation, 0, false, false, info)).value();
    }

    // Says what the last action led to. Returns the next action, or none at the episode's end.
    template <class Observation, class Info = NoInfo>
    std::optional<Action> step(const Observation& observation, double reward, bool terminated,
                               bool truncated, const Info& info = {}) {
        return call(request("step", observation, reward, terminated, truncated, info));
    }

private:
    using Clock = std::chrono::steady_clock;
    using Seconds = std::chrono::duration<double>;
    static constexpr Seconds resend_after_{1};  // a restarted actor has lost the request

    void use_key(const std::string& path) {
        std::ifstream file(path);
        std::string format, server, own, secret;
        file >> format >> server >> own >> secret;
        if (format.find("apex-zmq-client-key-1") == std::string::npos || secret.size() != 40)
            throw std::invalid_argument(path + " is not what `apex-zmq keygen --for-clients` writes");
        socket_.set(zmq::sockopt::curve_serverkey, server);
        socket_.set(zmq::sockopt::curve_publickey, own);
        socket_.set(zmq::sockopt::curve_secretkey, secret);
    }

    template <class Observation, class Info>
    msgpack::sbuffer request(const std::string& type, const Observation& observation, double reward,
                             bool terminated, bool truncated, const Info& info) {
        msgpack::sbuffer buffer;
        msgpack::packer<msgpack::sbuffer> out(buffer);
        out.pack_map(9).pack("protocol").pack(1).pack("id").pack(++id_).pack("type").pack(type);
        out.pack("observation").pack(observation).pack("reward").pack(reward);
        out.pack("terminated").pack(terminated).pack("truncated").pack(truncated);
        out.pack("info").pack(info).pack("ticket").pack(ticket_);
        ticket_.reset();
        return buffer;
    }

    std::optional<Action> call(const msgpack::sbuffer& request) {
        const auto began = Clock::now();
        Seconds waited{0}, resend_at{0};
        for (; !has_ended_ && waited < timeout_; waited = Clock::now() - began) {
            if (waited >= resend_at) {
                (void)socket_.send(zmq::buffer(request.data(), request.size()), zmq::send_flags::dontwait);
                resend_at = waited + resend_after_;
            }
            const auto wait = std::chrono::ceil<std::chrono::milliseconds>(std::min(resend_at, timeout_) - waited);
            zmq::message_t message;
            if (!receive(message, static_cast<int>(wait.count()))) continue;
            const auto handle = msgpack::unpack(message.data<char>(), message.size());
            auto answer = handle->as<std::map<std::string, msgpack::object>>();
            has_ended_ = answer.count("ended");
            // An answer without an id refuses what could not be read.
            if (has_ended_ || (!answer["id"].is_nil() && answer["id"].as<std::int64_t>() != id_)) continue;
            if (answer.count("error")) throw Refused(address_ + " says: " + answer["error"].as<std::string>());
            if (answer.count("notice")) std::clog << answer["notice"].as<std::string>() << '\n';
            ticket_ = answer["ticket"].as<std::int64_t>();
            return answer["action"].as<std::optional<Action>>();
        }
        if (has_ended_) throw RunEnded("the run at " + address_ + " has ended");
        throw Timeout("no answer from " + address_ + "; is it running, and does the key fit?");
    }

    bool receive(zmq::message_t& message, int milliseconds) {
        socket_.set(zmq::sockopt::rcvtimeo, milliseconds);
        try {
            return socket_.recv(message).has_value();
        } catch (const zmq::error_t& error) {
            if (error.num() != EINTR) throw;  // a simulator may have timers that raise signals
            return false;
        }
    }

    zmq::context_t context_;
    zmq::socket_t socket_{context_, zmq::socket_type::dealer};
    std::string address_;
    Seconds timeout_;
    std::int64_t id_ = 0;
    std::optional<std::int64_t> ticket_;  // of the answer whose action is being carried out
    bool has_ended_ = false;
};

}  // namespace apex_zmq
